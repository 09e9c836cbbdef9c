# Feeds the agent's stdin from a folder of numbered files. A file appears by a rename, so it is whole,
# and the count only rises, so it is fed once. An empty one ends the input. The FIFO `bell` says to look.

_rj_feeder='exec 3<>"$1/bell"
n=0 copying=
trap "[ -z \"\$copying\" ] || kill \$!; exit" TERM
while :; do
  if [ ! -e "$1/$n" ]; then read -r _ <&3 || exit
  elif [ ! -s "$1/$n" ]; then exit
  else cat "$1/$n" 3<&- & copying=1; wait $! || exit; copying= n=$((n + 1))
  fi
done'

# The mark lets a stop find the feeder after the wrapper's death. Both ends are opened first, since to
# open one would wait for ever for a feeder that a stop has killed.
_rj_feed() {
  exec 4<>"$_rj_inbox/stdin"
  exec <"$_rj_inbox/stdin" 4>"$_rj_inbox/stdin"
  (export "$_rj_mark"; exec sh -c "$_rj_feeder" sh "$_rj_inbox") </dev/null >&4 4>&- &
  _rj_feeder_pid=$!
  exec 4>&-
  _rj_identify "$_rj_feeder_pid" && _rj_feeder_id=$_rj_id
}

# The feeder may have ended and been reaped, and its pid be another's by now.
_rj_end_feed() {
  exec </dev/null
  _rj_identify "$_rj_feeder_pid" && [ "$_rj_id" = "$_rj_feeder_id" ] && kill "$_rj_feeder_pid"
  wait "$_rj_feeder_pid"
}
