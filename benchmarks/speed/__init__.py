"""What the framework itself costs, beside a bare HTTP loop and other frameworks. Run it with `make bench`."""
