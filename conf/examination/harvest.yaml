kind: harvest
