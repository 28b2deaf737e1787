_target_: cltr.data.sources.SvmlightSource
path: null
relevant_grade: null  # the lowest relevant label; by default 3 where grades reach 4, else 1
fold: 1
yahoo_set: 1
join: null  # additional training directories, separated as in PATH
cache: true
