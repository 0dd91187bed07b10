"""Which attempts a person should look at, and how much of that has been done."""
