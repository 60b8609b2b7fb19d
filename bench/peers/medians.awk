# Turns lines of "LIBRARY BYTES TIME [LATENESS LATENESS]" into a table of medians, in which
# the first library is tutti. `mpis` names the libraries of which the quickest gets a row too.

function median(key,    values, count, i, j, value) {
  count = split(samples[key], values)
  for (i = 2; i <= count; i++) {
    value = values[i] + 0
    for (j = i - 1; j > 0 && values[j] + 0 > value; j--) values[j + 1] = values[j]
    values[j + 1] = value
  }
  return (values[int((count + 1) / 2)] + values[int(count / 2) + 1]) / 2
}

function row(title, library, field, base,    i, value) {
  printf "%-26s", title
  for (i = 1; i <= columns; i++) {
    value = median(library SUBSEP sizes[i] SUBSEP field)
    if (base != "") value /= median(base SUBSEP sizes[i] SUBSEP field)
    printf (value < 100 && field == 3 ? " %10.2f" : " %10.0f"), value
  }
  print ""
}

function quickest_row(    peers, count, ratios, logs, i, n, least, value) {
  count = split(mpis, peers)
  for (i = 1; i <= columns; i++) {
    least = 0
    for (n = 1; n <= count; n++) {
      if (!(peers[n] in place)) continue
      value = median(peers[n] SUBSEP sizes[i] SUBSEP 3)
      if (least == 0 || value < least) least = value
    }
    if (least == 0) return
    value = least / median(names[1] SUBSEP sizes[i] SUBSEP 3)
    ratios = ratios sprintf(" %10.2f", value)
    logs += log(value)
  }
  printf "%-26s%s, geometric mean %.2f\n", "quickest MPI / tutti", ratios, exp(logs / columns)
}

{
  if (!($1 in place)) names[place[$1] = ++libraries] = $1
  if (!($2 in seen)) sizes[seen[$2] = ++columns] = $2
  for (field = 3; field <= NF; field++) samples[$1, $2, field] = samples[$1, $2, field] " " $field
}

END {
  printf "%-26s", "bytes"
  for (i = 1; i <= columns; i++) printf " %10d", sizes[i]
  print ""
  row(names[1], names[1], 3)
  delay = names[1] ~ /^turns/ ? "  a turn" : "  1 ms timer late"
  row(delay ", median", names[1], 4)
  row(delay ", p99", names[1], 5)
  for (n = 2; n <= libraries; n++) {
    row(names[n], names[n], 3)
    row("  times tutti's", names[n], 3, names[1])
  }
  quickest_row()
}
