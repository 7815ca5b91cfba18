"""The processes: worker, plugin, client, reconciler, dev server, command line and inbox."""
