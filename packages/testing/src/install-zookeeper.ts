// `npm start` runs this in a checkout. It is left out of the package, which never installs system packages.
import { chooseSource } from './zookeeper/source.ts';

await chooseSource({ install: true });
