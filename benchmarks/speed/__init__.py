"""What Bramka adds to the model's time, beside pydantic-ai and a bare Temporal workflow. See docs/performance.md."""
