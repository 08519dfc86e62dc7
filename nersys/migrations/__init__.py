"""All that opens what earlier releases stored. The rest of the code knows only the current formats."""
