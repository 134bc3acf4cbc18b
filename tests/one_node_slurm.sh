#!/bin/bash
# Usage, as root: one_node_slurm.sh EMPTY_FOLDER
# Starts a one-node Slurm without accounting, in a network namespace that has only a loopback device.
# Prints "ready", and stops when its standard input closes. To use it from outside:
#   SLURM_CONF=EMPTY_FOLDER/slurm.conf nsenter --net --target PID_OF_THIS_SCRIPT sinfo
set -euo pipefail
if [[ ${2:-} != inside ]]; then
    exec unshare --net bash "$0" "$1" inside
fi
folder=$1 host=$(hostname -s)
export SLURM_CONF=$folder/slurm.conf

ip link set lo up
ip address add 127.0.0.2/8 dev lo  # getaddrinfo wants an address other than 127.0.0.1
mkdir "$folder/state" "$folder/spool"
(umask 077 && head -c 1024 /dev/urandom > "$folder/munge.key")
echo "Name=gpu Type=a100 File=/dev/null" > "$folder/gres.conf"  # a GPU in name only
cat > "$SLURM_CONF" <<END
ClusterName=test
SlurmctldHost=$host(127.0.0.1)
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser=root
# With the default expiry, a requeued job waits two minutes.
AuthInfo=socket=$folder/munge.socket,cred_expire=5
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_Core
SchedulerParameters=sched_interval=1,batch_sched_delay=0
SlurmdParameters=config_overrides
GresTypes=gpu
KillWait=2
MailProg=/bin/true
StateSaveLocation=$folder/state
SlurmdSpoolDir=$folder/spool
SlurmctldPidFile=$folder/slurmctld.pid
SlurmdPidFile=$folder/slurmd.pid
NodeName=$host NodeAddr=127.0.0.1 CPUs=2 RealMemory=4000 Gres=gpu:a100:1
PartitionName=main Nodes=$host Default=YES State=UP
END

within_30_seconds() {
    for _ in $(seq 150); do
        "$@" && return
        sleep 0.2
    done
    echo "Gave up waiting for: $*. The logs are in $folder." >&2
    return 1
}
node_is_idle() { [[ $(sinfo --noheader --format=%T) == idle ]]; }
queue_is_empty() { [[ -z $(squeue --noheader) ]]; }
daemons=()
stop() {
    scancel --partition=main && within_30_seconds queue_is_empty || true
    kill "${daemons[@]}" || true
    wait
}
trap stop EXIT

munged --foreground --force --key-file="$folder/munge.key" --socket="$folder/munge.socket" \
    --pid-file="$folder/munge.pid" --seed-file="$folder/munge.seed" &> "$folder/munged.log" &
daemons+=($!)
within_30_seconds test -S "$folder/munge.socket"
slurmctld -D &> "$folder/slurmctld.log" &
daemons+=($!)
slurmd -D &> "$folder/slurmd.log" &
daemons+=($!)
within_30_seconds node_is_idle
echo ready
cat > /dev/null
