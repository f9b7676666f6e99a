"""`cobuy demo`: a client that drives a service with real grocery orders."""
