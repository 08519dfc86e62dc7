# A linker: its learning rates, the weight of typing, and the three NIL strategies, each with its own settings.
train.encoder_lr: {low: 2e-5, high: 3e-4, log: true}
train.lr: {low: 3e-4, high: 3e-3, log: true}
train.type_weight: {low: 0.3, high: 3.0, log: true}
train.nil.type: {choices: [threshold, candidate, classifier]}
train.nil.threshold: {low: -0.6, high: 0.6, when: {train.nil.type: threshold}}
train.nil.size: {choices: [32, 128], when: {train.nil.type: classifier}}
