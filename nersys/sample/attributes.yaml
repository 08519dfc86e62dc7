brand: {type: brand, values: brands.csv, single: true, always: [认养一头牛]}
颜色: {type: colour, values: colours.csv, never: [口红]}
品类: {type: product, single: true, always: [纯牛奶, 口红]}
