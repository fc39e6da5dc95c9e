import { writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { JVM_FLAGS } from '../../packages/testing/src/zookeeper/launcher.ts';
import { cachedFolder } from './cache.ts';
import { runProgram } from './program.ts';
import { QUIET_INSTALL, systemProgram } from './system-program.ts';

const COPY_DEPENDENCIES = 'org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies';

/** Kafka 4 needs Java 17 or later. */
export const JDK = systemProgram('a JDK', ['javac'], {
  apt: [`${QUIET_INSTALL} default-jdk-headless`],
  brew: 'openjdk',
});

const MAVEN = systemProgram('Maven', ['mvn'], { apt: [`${QUIET_INSTALL} maven`], brew: 'maven' });

/** Installs artifacts named `group:artifact:version`, with their dependencies, and returns their class path. */
export async function installJars(name: string, artifacts: string[]) {
  await JDK.installIfMissing();
  const dependencies = artifacts.map((artifact) => `<dependency>${coordinates(artifact)}</dependency>`);
  const pom = `<project><modelVersion>4.0.0</modelVersion>${coordinates('metaq:tests:0')}
    <dependencies>${dependencies.join('')}</dependencies></project>`;
  const folder = await cachedFolder(name, pom, async (cwd) => {
    await MAVEN.installIfMissing();
    await writeFile(join(cwd, 'pom.xml'), pom);
    const command = [MAVEN.path(), '--batch-mode', '--quiet', COPY_DEPENDENCIES, '-DoutputDirectory=.'];
    await runProgram(command, { cwd, env: { MAVEN_OPTS: JVM_FLAGS.join(' ') }, timeoutMs: 600_000 });
  });
  return join(folder, '*');
}

function coordinates(artifact: string) {
  const [group, name, version] = artifact.split(':');
  return `<groupId>${group}</groupId><artifactId>${name}</artifactId><version>${version}</version>`;
}

/** The default flags favour a quick start, so a measurement must pass its own. */
export function javaCommand(classPath: string, mainClass: string, jvmFlags = JVM_FLAGS) {
  const logging = '-Dorg.slf4j.simpleLogger.defaultLogLevel=warn';
  return ['java', logging, ...jvmFlags, '-cp', classPath, mainClass];
}
