"""A network on the device, made ready for one request."""

from tickwise.engines.cuda.backward.cell_source import adjoint_source, carried_planes
from tickwise.engines.cuda.backward.edges import CudaBackwardEdges
from tickwise.engines.cuda.layout import CudaLayout
from tickwise.engines.cuda.plan import Plan
from tickwise.engines.gradients.interface import Request
from tickwise.engines.gradients.programs import credit_dtype, derive_programs, tally_name
from tickwise.engines.plan.interface import Setup, Task
from tickwise.engines.plan.needs import require_trainable_on_cuda
from tickwise.runtime.cuda.device import Device, DeviceArray
from tickwise.runtime.resources import thread_count


class TrainingPlan(Plan):
    def __init__(self, device: Device, setup: Setup, request: Request, task: Task) -> None:
        network, dtype, master_dtype = setup.network, setup.dtype, setup.master_dtype
        assert master_dtype is not None
        programs = derive_programs(network, dtype, request)
        steps = {group: pair.forward for group, pair in programs.items()}
        adjoints = {group: pair.adjoint for group, pair in programs.items()}
        tallies = {tally_name(index): index for index in range(len(request.tallies))}
        require_trainable_on_cuda(network)
        layout = CudaLayout(network, dtype, steps, adjoints, tallies)
        super().__init__(device, layout, setup, task, adjoints)

        self.request, edge_dtype = request, credit_dtype(network, dtype)
        credited = [*(population.name for population in network.cell_populations), *request.inputs]
        trained = [network.projections[name].source.name for name in request.weights]
        n_threads = thread_count(setup.threads)
        self.edges = CudaBackwardEdges(device, layout, credited, trained, edge_dtype, master_dtype, n_threads)
        # The variables that are a signal of some population.
        self.signals = sorted({variable for _, variable in request.signals})
        self.carried, self.steps_back = {}, {}
        for cells in self.cells:
            kind, adjoint = cells.kind, adjoints[cells.kind.members[0].group]
            source = adjoint_source(kind, adjoint, cells.constants, self.signals, edge_dtype)
            self.carried[kind] = carried_planes(kind, adjoint)
            self.steps_back[kind] = device.kernels(source)["step_cells_back"]

    def set_weights(self, weights: DeviceArray) -> None:
        super().set_weights(weights)
        self.edges.set_weights(weights)
