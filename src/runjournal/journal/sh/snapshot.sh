# The patch of a run in a git workspace. Index and objects are our own, so the user's stay untouched.

_rj_in_git() {
  [ -z "$_rj_own" ] || [ -e "$_rj_workdir/.git" ] || return 1
  _rj_top=$(cd "$_rj_workdir" && pwd -P && echo .) || return
  _rj_top=${_rj_top%?.}/
  while [ -n "$_rj_top" ]; do
    _rj_top=${_rj_top%/*}
    [ ! -e "$_rj_top/.git" ] || { (umask 077; mkdir -p "$_rj_base.git/objects/info"); return; }
  done
  return 1
}

_rj_git() {
  GIT_INDEX_FILE=$_rj_base.git/index GIT_OBJECT_DIRECTORY=$_rj_base.git/objects git -c core.fsmonitor=false \
    -c core.hooksPath=/dev/null -c core.splitIndex=false -c core.safecrlf=false -c core.looseCompression=1 "$@"
}

# Prints the tree of the whole workspace. The CPU limit bounds what huge untracked files can cost.
_rj_snapshot() (
  umask 077
  exec </dev/null 2>"$_rj_base.git/error"
  ulimit -t 20 2>/dev/null
  unset GIT_DIR GIT_WORK_TREE GIT_INDEX_FILE
  cd "$_rj_top/" || exit
  if [ -z "$_rj_before" ]; then
    _rj_objects=$(git rev-parse --git-path objects) || exit
    case $_rj_objects in /*) ;; *) _rj_objects=$PWD/$_rj_objects ;; esac
    printf '%s\n' "$_rj_objects" >"$_rj_base.git/objects/info/alternates"
    # The user's index knows which files are unchanged.
    cp -p "$(git rev-parse --git-path index)" "$_rj_base.git/index" 2>/dev/null
  else
    # Files that are ignored but tracked, which the agent may have added.
    git ls-files -z --cached --ignored --exclude-standard | _rj_git update-index -z --add --remove --stdin
  fi
  _rj_git add --all && _rj_git write-tree
)

_rj_patch() (
  _rj_after=$(_rj_snapshot) && cd "$_rj_top/" || exit
  unset GIT_DIR GIT_WORK_TREE
  exec 2>"$_rj_base.git/error"
  _rj_git diff-tree -p --binary --full-index "$_rj_before" "$_rj_after" >"$_rj_base.git/draft" || exit
  # A binary hunk is compressed, so the host looks for secrets in this plain form.
  if grep -q '^GIT binary patch' "$_rj_base.git/draft"; then
    _rj_git diff-tree -p --text "$_rj_before" "$_rj_after" >"$_rj_base.git/plain" || exit
  fi
  mv "$_rj_base.git/draft" "$_rj_base.git/patch"
)
