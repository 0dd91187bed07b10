"""The inputs, floors and instruments of the speed benchmark."""
