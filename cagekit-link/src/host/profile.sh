# shellcheck shell=sh
# A sandbox's /etc/profile. A login shell keeps the PATH that it was started with.

# An image's own profile may reset PATH to the system's folders. So only the other folders that it
# adds are kept.
if [ -r /etc/profile.image ]; then
  cagekit_path=$PATH
  # shellcheck disable=SC1091 # the file is in the image
  . /etc/profile.image
  cagekit_rest=$PATH:
  cagekit_added=
  while [ -n "$cagekit_rest" ]; do
    cagekit_folder=${cagekit_rest%%:*}
    cagekit_rest=${cagekit_rest#*:}
    case $cagekit_folder in
      '' | /bin | /sbin | /usr/bin | /usr/sbin | /usr/games) continue ;;
      /usr/local/bin | /usr/local/sbin | /usr/local/games) continue ;;
    esac
    case :$cagekit_path: in
      *:"$cagekit_folder":*) ;;
      *) cagekit_added=$cagekit_added$cagekit_folder: ;;
    esac
  done
  export PATH="$cagekit_added$cagekit_path"
  unset cagekit_path cagekit_rest cagekit_added cagekit_folder
fi
