"""A whole agent on two tiers with default routing, beside other frameworks on the standard model."""
