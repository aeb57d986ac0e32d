"""The versioned record of an audit, and how it is counted from each sample's outcome."""
