kind: ranking
