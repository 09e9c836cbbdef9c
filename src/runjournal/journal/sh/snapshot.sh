# The patch of a run in a git workspace. Index and objects are our own, so the user's stay untouched.
# A repository can make git run programs. So where there is a jail git runs in it, and sees only `box` of ours.

_rj_box=$_rj_base.git/box

_rj_in_git() {
  [ -z "$_rj_own" ] || [ -e "$_rj_workdir/.git" ] || return 1
  _rj_top=$(cd "$_rj_workdir" && pwd -P && echo .) || return
  _rj_top=${_rj_top%?.}/
  while [ -n "$_rj_top" ]; do
    _rj_top=${_rj_top%/*}
    [ ! -e "$_rj_top/.git" ] || { (umask 077; mkdir -p "$_rj_box/objects/info"); return; }
    [ -z "$_rj_jail" ] || return 1
  done
  return 1
}

# `tree 1` is for a workspace that may be destroyed, where a repository inside counts by its files. Git looks
# into one that has an entry in the index, and then drops that entry for having no file.
_rj_git='unset GIT_DIR GIT_WORK_TREE GIT_INDEX_FILE
box=$1
our() {
  GIT_INDEX_FILE=$box/index GIT_OBJECT_DIRECTORY=$box/objects git -c core.fsmonitor=false -c core.hooksPath=/dev/null \
    -c core.splitIndex=false -c core.safecrlf=false -c core.looseCompression=1 "$@"
}
tree() {
  while [ -n "$1" ] && inner=$(our ls-files --others --exclude-standard | grep "/\"*\$") && [ "$inner" != "$2" ]; do
    set -- "$1" "$inner"
    entry="100644 $(our hash-object --stdin </dev/null)$(printf "\t")"
    printf "%s\n" "$inner" | sed "s,/\(\"*\)\$,/.runjournal\1,; s,^,$entry," |
      our update-index --add --index-info || return
  done
  our add --all && our write-tree
}
'

# Runs the script $1 at the top of the repository. The CPU limit bounds what huge untracked files can cost.
_rj_with_git() (
  umask 077
  exec </dev/null 2>"$_rj_base.git/error"
  ulimit -t 20 2>/dev/null
  _rj_script=$_rj_git$1
  shift
  if [ -z "$_rj_jail" ]; then cd "$_rj_top/" && set -- "$_rj_box" "$@" && eval "$_rj_script"
  else cd "$_rj_workdir" && _rj_jail_with_box sh -c "$_rj_script" sh "$_rj_box" "$@"
  fi
)

# Each prints the tree of the whole workspace. The user's index knows which files are unchanged.
_rj_first='objects=$(git rev-parse --git-path objects) || exit
case $objects in /*) ;; *) objects=$PWD/$objects ;; esac
printf "%s\n" "$objects" >"$box/objects/info/alternates"
cp -p "$(git rev-parse --git-path index)" "$box/index" 2>/dev/null
[ -z "$2" ] || our ls-files --stage | sed -n "s/^160000 /0 /p" | our update-index --index-info
tree "$2"'
# The agent may have added files that are ignored.
_rj_last='git -c core.fsmonitor=false ls-files -z --cached --ignored --exclude-standard |
  our update-index -z --add --remove --stdin
tree "$2"'

# Prints a commit that is on another branch or in the stash, and so in no patch.
_rj_aside='git rev-list -n 1 --ignore-missing --branches --glob="refs/stas[h]" --not HEAD --remotes'

_rj_diff_as() {
  _rj_with_git 'shift; our diff-tree -p "$@"' "$@" --src-prefix="a/$_rj_prefix" --dst-prefix="b/$_rj_prefix" \
    "$_rj_before" "$_rj_after" --
}

_rj_patch() (
  _rj_after=$(_rj_with_git "$_rj_last" "$_rj_own") || exit
  _rj_diff_as --binary --full-index >"$_rj_base.git/draft" || exit
  # A binary hunk is compressed, so the host looks for secrets in this plain form.
  ! grep -q '^GIT binary patch' "$_rj_base.git/draft" || _rj_diff_as --text >"$_rj_base.git/plain" || exit
  [ -z "$_rj_rm" ] || _rj_with_git "$_rj_aside" >"$_rj_base.git/aside" || exit
  mv "$_rj_base.git/draft" "$_rj_base.git/patch"
)

# With no git, this can still tell that nothing has changed.
_rj_sum() { (cd "$_rj_workdir" && { tar -cf - . || echo "$1"; } | md5sum) 2>/dev/null; }
