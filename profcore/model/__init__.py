"""What a profile is made of: values, series of samples, and spans of time."""
