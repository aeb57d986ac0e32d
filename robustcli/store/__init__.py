"""What is kept on disk: results, and the finished blocks that a run resumes from."""
