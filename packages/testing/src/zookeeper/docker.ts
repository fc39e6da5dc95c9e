import { deferred } from '@metaq/common/async';
import { hasCode } from '@metaq/common/protocol';
import { CONFIG_FILE, type Launcher, type RunningServer, scriptEnvironment } from './launcher.ts';

const IMAGE = 'zookeeper:3.9';
const MOUNT = '/metaq';
const FOLDER_LABEL = 'metaq.zookeeper.folder';

/** These are the fields of `docker info` that the launcher needs. */
interface EngineInfo {
  SecurityOptions?: string[] | null;
  OperatingSystem?: string;
}

/** Returns a launcher that uses Docker, if the optional package testcontainers is installed and an engine answers. */
export async function findDocker(): Promise<Launcher | 'no testcontainers' | undefined> {
  // The import is deferred, because loading testcontainers takes longer than starting an installed ZooKeeper.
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
      // With userns-remap, no user in the container would map to the user who owns the mounted folder.
      if (engine.SecurityOptions?.includes('name=userns')) this.hostConfig.UsernsMode = 'host';
    }
  }

  async function launch(folder: string, port: number): Promise<RunningServer> {
    const container = new LoopbackContainer(IMAGE)
      .withExposedPorts({ container: port, host: port })
      .withLabels({ [FOLDER_LABEL]: folder })
      // Under SELinux, the mode "z" lets the container use the folder.
      .withBindMounts([{ source: folder, target: MOUNT, mode: 'z' }])
      .withWorkingDir(MOUNT)
      .withEnvironment(scriptEnvironment(MOUNT))
      // The image's own entry point would change from root to a user who cannot write to the folder.
      .withEntrypoint(['zkServer.sh'])
      .withCommand(['start-foreground', `${MOUNT}/${CONFIG_FILE}`])
      .withWaitStrategy(Wait.forListeningPorts());
    container.withUser(folderOwner(engine));
    const started = await container.start();
    const exit = deferred<string>();
    return { exited: exit.promise, stop: () => started.stop().then(() => exit.resolve('')) };
  }

  /** Removes the container of a killed parent. testcontainers does so only when no other process shares its reaper. */
  async function removeOrphan(folder: string): Promise<void> {
    const orphans = await dockerode.listContainers({ filters: { label: [`${FOLDER_LABEL}=${folder}`] } });
    await Promise.all(orphans.map(({ Id }) => dockerode.getContainer(Id).remove({ force: true, v: true })));
  }

  return { source: 'docker', bindAddress: '0.0.0.0', launch, removeOrphan };
}

/** Returns this process's user as the container sees it, so that both can write and remove files in the folder. */
function folderOwner({ SecurityOptions, OperatingSystem }: EngineInfo): string {
  // Rootless Docker and Podman show the user's files as root's, and so does Docker Desktop.
  const isRoot = SecurityOptions?.includes('name=rootless') || OperatingSystem === 'Docker Desktop';
  return isRoot || !process.getuid ? '0:0' : `${process.getuid()}:${process.getgid?.()}`;
}
