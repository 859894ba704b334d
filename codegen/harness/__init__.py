"""Where the compiler meets the reference: backends, goldens, the pytest plugin and the command line."""
