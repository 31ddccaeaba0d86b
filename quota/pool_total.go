package quota

import (
	"maps"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/kallot/kallot/internal/int128"
)

// A PoolDevice is a device of a resource pool, with the classes that select it.
type PoolDevice struct {
	Device  Device
	Classes []DeviceClass
}

// A quotaKeySharedCounter is a shared counter, as counted by one quota key.
type quotaKeySharedCounter struct {
	quotaKey                    corev1.ResourceName
	counterSetName, counterName string
}

// ComputePoolTotal returns what a complete resource pool adds to the cluster total
// of each key, for [Ledger.SetCapacity]. sharedCounters are the pool's counter sets.
//
// A device counts once for a key, even if several of its classes map to that key.
// A counter key totals the shared counters that its devices consume. A count key is
// [Unbounded] if one of its devices is shareable, or if its devices together
// consume more of a counter than the pool has. It takes no lock.
func (l *Ledger) ComputePoolTotal(devices []PoolDevice, sharedCounters CounterSets) (Amounts, error) {
	if err := sharedCounters.validateAmounts("sharedCounters"); err != nil {
		return nil, err
	}
	total := Amounts{}
	chargedCounters := sets.New[quotaKeySharedCounter]()          // by counter keys
	consumptionByCounter := map[quotaKeySharedCounter]int128Sum{} // by the devices of count keys
	for _, poolDevice := range devices {
		device := poolDevice.Device
		countKeys, capacities := sets.New[corev1.ResourceName](), Amounts{}
		for _, class := range poolDevice.Classes {
			chargeKeys, err := l.computeDeviceChargeKeys(DeviceAllocationResult{Class: class, Device: device})
			if err != nil {
				return nil, err
			}
			countKeys.Insert(chargeKeys.countKeys...)
			maps.Copy(capacities, chargeKeys.capacityAmountsByKey)
			chargedCounters.Insert(chargeKeys.listChargedCounters(device)...)
		}
		total.addAll(capacities)
		for key := range countKeys {
			total.addAmount(key, 1)
			if device.Shareable {
				total[key] = Unbounded
			}
			addCounterConsumption(consumptionByCounter, key, device.ConsumesCounters)
		}
	}
	for counter := range chargedCounters {
		total.addAmount(counter.quotaKey, sharedCounters[counter.counterSetName][counter.counterName])
	}
	for counter, amount := range consumptionByCounter {
		if amount.Exceeds(sharedCounters[counter.counterSetName][counter.counterName]) {
			total[counter.quotaKey] = Unbounded
		}
	}
	return total, nil
}

// listChargedCounters returns the shared counters that device charges to
// keys.counterQuotaKey.
func (keys *deviceChargeKeys) listChargedCounters(device Device) (chargedCounters []quotaKeySharedCounter) {
	for set, counters := range device.ConsumesCounters {
		for _, name := range keys.counterNames {
			if _, consumes := counters[name]; consumes {
				chargedCounters = append(chargedCounters, quotaKeySharedCounter{keys.counterQuotaKey, set, name})
			}
		}
	}
	return chargedCounters
}

func addCounterConsumption(consumedByCounter map[quotaKeySharedCounter]int128Sum, key corev1.ResourceName, counterSets CounterSets) {
	for set, counters := range counterSets {
		for name, amount := range counters {
			c := quotaKeySharedCounter{key, set, name}
			consumedByCounter[c] = consumedByCounter[c].Plus(int128.FromInt64(amount))
		}
	}
}
