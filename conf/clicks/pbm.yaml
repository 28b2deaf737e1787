kind: pbm
