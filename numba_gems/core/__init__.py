"""What every layer shares: layouts, checks, programs, and the tables of dtypes and GPU generations."""
