kind: yahoo
