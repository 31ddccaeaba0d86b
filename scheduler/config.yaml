apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
leaderElection:
  leaderElect: true
  resourceNamespace: kube-system
  resourceName: kallot-scheduler
# The plugins write status and evict pods once the informers start, so only the leader may start them.
delayCacheUntilActive: true
clientConnection:
  # A pod with a claim takes three writes, so the default of 50 allows about 15 pods a second.
  qps: 1000
  burst: 2000
profiles:
- schedulerName: kallot
  plugins:
    multiPoint:
      disabled:
      - name: DynamicResources
      - name: DefaultPreemption
      - name: TopologyPlacementGenerator
      enabled:
      # Before preemption, it deallocates idle claims, and stops preemption after a search limit.
      - {name: KallotDynamicResources, weight: 2}
      # Each of the next six, and Coscheduling, is idle until its CRD from crds/ is installed.
      - {name: ElasticQuota}
      - {name: NodeOvercommitment}
      - {name: LoadAwareScheduling, weight: 1}
      - {name: Reservation, weight: 5000} # the node of a pod's reservation outweighs all other scores
      - {name: NodeNUMAResource, weight: 1}
      - {name: DeviceShare, weight: 1}
      - {name: KallotPreemption}
      - {name: KallotTopology} # selects the domains of native pod groups
      - {name: Coscheduling} # last: a gang fails only after preemption has failed
  pluginConfig:
  - name: KallotDynamicResources
    args: {packing: true} # keeps whole nodes and large partitions free for large claims
