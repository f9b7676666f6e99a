"""The application: settings, operations, the service, its HTTP API and the command line."""
