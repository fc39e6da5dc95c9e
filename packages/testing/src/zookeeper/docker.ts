import { hasCode } from '@metaq/common/protocol';
import { CONFIG_FILE, type Launcher, type RunningServer, scriptEnvironment } from './launcher.ts';

const IMAGE = 'zookeeper:3.9';
const MOUNT = '/metaq';

/** ZooKeeper in a container, if testcontainers, an optional peer, is installed and a container engine answers. */
export async function findDocker(): Promise<Launcher | 'no testcontainers' | undefined> {
  // Loading it takes longer than starting an installed ZooKeeper.
  const testcontainers = await import('testcontainers').catch((error) => {
    if (!hasCode(error, 'ERR_MODULE_NOT_FOUND', 'MODULE_NOT_FOUND')) throw error;
  });
  if (!testcontainers) return 'no testcontainers';
  const { GenericContainer, getContainerRuntimeClient, Wait } = testcontainers;
  try {
    await getContainerRuntimeClient();
  } catch {
    return undefined;
  }

  class LoopbackContainer extends GenericContainer {
    /** testcontainers publishes a port on every interface, and has no option for it. */
    protected override async beforeContainerCreated(): Promise<void> {
      const bindings = Object.values<{ HostIp?: string }[]>(this.hostConfig.PortBindings).flat();
      for (const binding of bindings) binding.HostIp = '127.0.0.1';
    }
  }

  async function launch(folder: string, port: number): Promise<RunningServer> {
    const container = new LoopbackContainer(IMAGE)
      .withExposedPorts({ container: port, host: port })
      .withBindMounts([{ source: folder, target: MOUNT }])
      .withWorkingDir(MOUNT)
      .withEnvironment(scriptEnvironment(MOUNT))
      .withEntrypoint(['zkServer.sh'])
      .withCommand(['start-foreground', `${MOUNT}/${CONFIG_FILE}`])
      .withWaitStrategy(Wait.forListeningPorts());
    // The files that it writes must be ours to remove.
    if (process.getuid && process.getgid) container.withUser(`${process.getuid()}:${process.getgid()}`);
    const started = await container.start();
    let onExit: (output: string) => void;
    return {
      exited: new Promise((resolve) => {
        onExit = resolve;
      }),
      async stop() {
        await started.stop();
        onExit('');
      },
    };
  }

  return { source: 'docker', bindAddress: '0.0.0.0', launch };
}
