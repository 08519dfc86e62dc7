"""Reading and writing titles and labels in the formats that users have."""
