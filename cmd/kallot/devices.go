package main

import (
	"context"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"

	"github.com/kallot/kallot/manifest"
	"github.com/kallot/kallot/occupancy"
)

// maxNodesForDetailedReport is the node count above which the table groups equal nodes and omits the users.
const maxNodesForDetailedReport = 20

func newDevicesCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "devices -f FILE... [--node NAME]...",
		Short: "Report who uses each device, and what is free",
		Long: `Report which claim and pod use each DRA device, what is free, and the largest
partition or group of devices that still fits. It exits with 1 if a device is
allocated twice, or beyond its capacity or counters.

With more than ` + strconv.Itoa(maxNodesForDetailedReport) + ` nodes the table groups equal nodes. --node and -o json list the users.`,
		Example: "  " + formatKubectlGetCommand(affectsDeviceAllocation) + ` | kallot devices -f -
  kallot devices -f cluster/ --node gpu-3`,
	}
	nodeNames := cmd.Flags().StringSlice("node", nil, "show only the node with this `NAME`; may be repeated")
	return configureManifestCommand(cmd, func(_ context.Context, in commandInput) (commandReport, error) {
		report, err := occupancy.NewReport(in.features, in.objects)
		if err != nil {
			return commandReport{}, err
		}
		if len(report.Nodes)+len(report.MultiNodePools) == 0 {
			in.printWarning("the input contains no ResourceSlice with a device")
		}
		for _, name := range *nodeNames {
			if !slices.ContainsFunc(report.Nodes, func(node occupancy.Node) bool { return node.Name == name }) &&
				!slices.ContainsFunc(manifest.Nodes(in.objects), func(node *corev1.Node) bool { return node.Name == name }) {
				return commandReport{}, fmt.Errorf("--node: node %q not found", name)
			}
		}
		if len(*nodeNames) > 0 {
			report.Nodes = slices.DeleteFunc(report.Nodes, func(node occupancy.Node) bool { return !slices.Contains(*nodeNames, node.Name) })
		}
		return buildDevicesReport(report, len(*nodeNames) > 0 || len(report.Nodes) <= maxNodesForDetailedReport), nil
	})
}

func buildDevicesReport(report *occupancy.Report, isDetailed bool) commandReport {
	r := commandReport{
		header: []string{"NODE", "DRIVER", "OCCUPANCY", "ALLOCATED", "FREE", "LARGEST FREE"}, jsonDocument: report, isSuccess: len(report.Conflicts) == 0,
	}
	type nodeGroup struct {
		names                 []string
		rowsWithoutNodeColumn [][]string // without the first column
	}
	var groups []*nodeGroup
	groupsByRows := map[string]*nodeGroup{}
	addNode := func(name string, sets ...occupancy.DeviceSet) {
		var rowsWithoutNodeColumn [][]string
		for _, set := range sets {
			rowsWithoutNodeColumn = append(rowsWithoutNodeColumn, formatDeviceSetCells(set))
			if isDetailed {
				r.footerLines = append(r.footerLines, formatDeviceUsers(name+", "+set.Driver+":", set.Devices)...)
			}
		}
		key := fmt.Sprintf("%q %v", rowsWithoutNodeColumn, sets[0].Pool == "")
		if isDetailed || groupsByRows[key] == nil {
			groupsByRows[key] = &nodeGroup{rowsWithoutNodeColumn: rowsWithoutNodeColumn}
			groups = append(groups, groupsByRows[key])
		}
		groupsByRows[key].names = append(groupsByRows[key].names, name)
	}
	for _, node := range report.Nodes {
		addNode(node.Name, node.Drivers...)
	}
	for _, pool := range report.MultiNodePools {
		addNode("pool "+pool.Pool, pool)
	}
	for _, group := range groups {
		for _, row := range group.rowsWithoutNodeColumn {
			r.rows = append(r.rows, append([]string{joinFirstItems(group.names, 1)}, row...))
		}
	}
	if !isDetailed {
		r.footerLines = append(r.footerLines, "", "Equal nodes are grouped. --node NAME and -o json list the users of each device.")
	}
	if len(report.UnpublishedDevices) > 0 {
		r.footerLines = append(r.footerLines, "", fmt.Sprintf("%d allocated device(s) are in no slice, such as %s.", len(report.UnpublishedDevices), report.UnpublishedDevices[0].Name))
	}
	if len(report.Conflicts) > 0 {
		r.footerLines = append(r.footerLines, "", "Conflicts:")
	}
	for _, conflict := range report.Conflicts {
		r.footerLines = append(r.footerLines, fmt.Sprintf("  %s: %s: claims %s", conflict.Device, conflict.Reason, strings.Join(conflict.Claims, ", ")))
	}
	return r
}

// formatDeviceSetCells returns the cells of a row, starting with the driver.
func formatDeviceSetCells(set occupancy.DeviceSet) []string {
	var largest []string
	if set.LargestFreePartition != "" {
		largest = append(largest, set.LargestFreePartition)
	}
	for _, attribute := range slices.Sorted(maps.Keys(set.MaxFreeCountsByAttribute)) {
		largest = append(largest, fmt.Sprintf("%d on one %s", set.MaxFreeCountsByAttribute[attribute], attribute))
	}
	return []string{set.Driver, formatOccupancyBar(set.Occupancy), strconv.Itoa(set.AllocatedCount), strconv.Itoa(set.FreeCount), strings.Join(largest, ", ")}
}

// formatOccupancyBar returns a bar that is empty only for 0, and full only for 1.
func formatOccupancyBar(fraction float64) string {
	const width = 16
	filled := int(math.Round(fraction * width))
	if fraction > 0 && fraction < 1 {
		filled = min(max(filled, 1), width-1)
	}
	return fmt.Sprintf("[%s%s] %3.0f%%", strings.Repeat("#", filled), strings.Repeat(".", width-filled), 100*fraction)
}

// formatDeviceUsers returns title and a line for each user and each unusable device, or nothing
// if there is none.
func formatDeviceUsers(title string, devices []occupancy.Device) (lines []string) {
	for _, device := range devices {
		_, name, _ := strings.CutLast(device.Name, "/")
		if device.State == occupancy.Tainted || device.State == occupancy.Unavailable {
			lines = append(lines, fmt.Sprintf("  %s: %s", name, device.State))
		}
		for _, user := range device.Users {
			line := fmt.Sprintf("  %s: claim %s", name, user.Claim)
			if user.AdminAccess {
				line += " (admin access)"
			}
			if len(user.Pods) > 0 {
				line += ", used by " + joinFirstItems(user.Pods, maxPrintedListItems)
			}
			lines = append(lines, line)
		}
	}
	if len(lines) == 0 {
		return nil
	}
	return append([]string{"", title}, lines...)
}
