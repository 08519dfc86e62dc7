"""From a model's spans to catalogue columns: canonical values, rules and thresholds. Nothing here needs torch."""
