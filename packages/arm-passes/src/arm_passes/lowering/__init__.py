"""What lowering rules are made of: the rule type, the context, and integer arithmetic."""
