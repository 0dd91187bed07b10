"""Known failures as a frozen suite, and whether a policy brings any of them back."""
