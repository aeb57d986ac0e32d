"""The built-in attacks. The core finds them through entry points, like any plugin."""
