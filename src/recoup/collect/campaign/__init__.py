"""Campaigns: a frozen order of attempts, who may collect, and an honest count."""
