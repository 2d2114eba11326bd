"""A web service on gearshift. See docs/applications.md."""
