"""Arrays and traces in, figures and pages out."""
