"""What is kept in the `state` folder."""
