"""One module for each command. Each returns a result object and never prints."""
