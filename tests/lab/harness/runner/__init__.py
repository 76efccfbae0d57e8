"""A stand-in for GitHub's runner. It runs inside instances, and imports little so that it starts fast."""
