"""Tools that Bramka provides, or brings in from outside."""
