"""What agents wrote down about their own calls, read and priced."""
