"""Predicts failures and takeovers from the steps so far, in stored attempts and live."""
