"""Config, command line and process life: the only place where the parts meet."""
