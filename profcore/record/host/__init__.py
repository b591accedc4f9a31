"""profcore's hooks into the program."""
