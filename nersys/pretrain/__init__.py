"""The masked-language-model task."""
