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

# The mark lets a stop find the feeder after the wrapper's death.
_rj_feed() {
  (export "$_rj_mark"; exec sh -c "$_rj_feeder" sh "$_rj_inbox") >"$_rj_inbox/stdin" &
  _rj_feeder_pid=$!
  _rj_identify $! && _rj_feeder_id=$_rj_id
  exec <"$_rj_inbox/stdin"
}

# The feeder may have ended and been reaped, and its pid be another's by now.
_rj_end_feed() {
  exec </dev/null
  _rj_identify "$_rj_feeder_pid" && [ "$_rj_id" = "$_rj_feeder_id" ] && kill "$_rj_feeder_pid"
  wait "$_rj_feeder_pid"
}
