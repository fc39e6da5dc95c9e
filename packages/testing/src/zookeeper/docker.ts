import { hasCode } from '@metaq/common/protocol';
import { CONFIG_FILE, type Launcher, type RunningServer, scriptEnvironment } from './launcher.ts';

const IMAGE = 'zookeeper:3.9';
const MOUNT = '/metaq';
const FOLDER_LABEL = 'metaq.zookeeper.folder';

/** Of what `docker info` gives. */
interface EngineInfo {
  SecurityOptions?: string[] | null;
  OperatingSystem?: string;
}

/** ZooKeeper in a container, if testcontainers, an optional peer, is installed and a container engine answers. */
export async function findDocker(): Promise<Launcher | 'no testcontainers' | undefined> {
  // Loading it takes longer than starting an installed ZooKeeper.
  const testcontainers = await import('testcontainers').catch((error) => {
    if (!hasCode(error, 'ERR_MODULE_NOT_FOUND', 'MODULE_NOT_FOUND')) throw error;
  });
  if (!testcontainers) return 'no testcontainers';
  const { GenericContainer, getContainerRuntimeClient, Wait } = testcontainers;
  const client = await getContainerRuntimeClient().catch(() => undefined);
  if (!client) return undefined;
  const { dockerode } = client.container;
  const engine: EngineInfo = await dockerode.info();

  class LoopbackContainer extends GenericContainer {
    /** testcontainers publishes a port on every interface, and has no option for it. */
    protected override async beforeContainerCreated(): Promise<void> {
      const bindings = Object.values<{ HostIp?: string }[]>(this.hostConfig.PortBindings).flat();
      for (const binding of bindings) binding.HostIp = '127.0.0.1';
      // With userns-remap, no user in the container would be ours.
      if (engine.SecurityOptions?.includes('name=userns')) this.hostConfig.UsernsMode = 'host';
    }
  }

  async function launch(folder: string, port: number): Promise<RunningServer> {
    const container = new LoopbackContainer(IMAGE)
      .withExposedPorts({ container: port, host: port })
      .withLabels({ [FOLDER_LABEL]: folder })
      // Under SELinux, the mode lets the container use the folder.
      .withBindMounts([{ source: folder, target: MOUNT, mode: 'z' }])
      .withWorkingDir(MOUNT)
      .withEnvironment(scriptEnvironment(MOUNT))
      // The image's own entry point would change from root to a user who cannot write to the folder.
      .withEntrypoint(['zkServer.sh'])
      .withCommand(['start-foreground', `${MOUNT}/${CONFIG_FILE}`])
      .withWaitStrategy(Wait.forListeningPorts());
    container.withUser(folderOwner(engine));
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

  /** testcontainers removes a killed parent's container only when no other process of this user needs its reaper. */
  async function removeOrphan(folder: string): Promise<void> {
    const orphans = await dockerode.listContainers({ filters: { label: [`${FOLDER_LABEL}=${folder}`] } });
    await Promise.all(orphans.map(({ Id }) => dockerode.getContainer(Id).remove({ force: true, v: true })));
  }

  return { source: 'docker', bindAddress: '0.0.0.0', launch, removeOrphan };
}

/** Who this process's user is inside a container. The server must write to our folder, and its files be ours to remove. */
function folderOwner({ SecurityOptions, OperatingSystem }: EngineInfo): string {
  // Rootless Docker and Podman show the user's files as root's, and so does Docker Desktop.
  const isRoot = SecurityOptions?.includes('name=rootless') || OperatingSystem === 'Docker Desktop';
  return isRoot || !process.getuid ? '0:0' : `${process.getuid()}:${process.getgid?.()}`;
}
