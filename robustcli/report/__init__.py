"""The versioned record of an audit, and its views."""
