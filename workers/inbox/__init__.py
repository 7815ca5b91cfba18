"""The inbox: a small web app in which people read and decide approvals."""
