# Well-known programs. docs/actions.md describes the pattern syntax. Patterns are separated by semicolons or list items.
# The pattern with the most terms wins, so a bare program gives the risk of its unlisted subcommands.

# Shell plumbing. These are actions only in a command that has no other.
trivial: >-
  cd pushd popd echo printf true false : test [ set unset export source . alias unalias exit return break continue shift read
  wait sleep trap pwd clear history type hash shopt umask ulimit let local declare getopts mapfile readarray jobs fg bg disown
  deactivate yes seq mktemp

read:
  # Files and text
  - >-
    {ls,dir,tree,cat,tac,head,tail,less,more,wc,stat,file,find,fd,locate,du,df,readlink,realpath,basename,dirname,lsattr,getfacl,
    grep,egrep,fgrep,zgrep,rg,ag,ack,sed,awk,gawk,cut,sort,uniq,tr,paste,join,comm,diff,cmp,column,fold,fmt,nl,rev,shuf,expand,
    strings,xxd,od,hexdump,base64,base32,md5sum,sha1sum,sha256sum,sha512sum,shasum,cksum,jq,yq,xmllint,json.tool,iconv,zcat,
    pdftotext,pdfinfo,identify,bc,expr,numfmt,cloc,bat,tee}
  - tar -t|--list; unzip -l; fdisk -l; crontab -l; iptables -L|-S|--list; kill -0
  # The system and the network
  - >-
    {date,cal,env,printenv,which,whereis,whoami,id,groups,who,w,last,uname,hostname,uptime,nproc,arch,ps,top,htop,pgrep,pidof,pstree,
    free,vmstat,iostat,lsof,lsblk,lscpu,lsmod,lsb_release,blkid,findmnt,dmesg,journalctl,getent,locale,ldd,man,help,tty,nvidia-smi,
    ping,dig,nslookup,host,whois,traceroute,netstat,ss,ifconfig,ip,curl,sudo,command,compgen,mount}
  - systemctl {status,show,cat,is-active,is-enabled,list-*}; service * status
  # Version control
  - >-
    git {status,log,diff,show,blame,grep,ls-files,ls-tree,ls-remote,rev-parse,rev-list,describe,shortlog,cat-file,show-ref,merge-base,
    for-each-ref,check-ignore,count-objects,fsck,reflog,branch,tag,remote,fetch,version}
  - git stash {list,show}; git config --get|--list|-l; git branch * --list|--contains|--merged
  - "{gh,glab} {pr,mr,issue,repo,run,release,workflow,auth} {list,view,status,diff,checks}; gh {api,search}"
  # Containers and clusters
  - kubectl {get,describe,logs,top,explain,events,version,cluster-info,api-resources,api-versions,diff,wait,kustomize}
  - kubectl rollout {status,history}; kubectl config {view,current-context,get-contexts}; kubectl auth can-i
  - helm {list,status,get,history,show,search,template,lint,version,diff}; helm repo list; kustomize build
  - docker {ps,images,logs,inspect,stats,top,version,info,history,port,diff,search}
  - docker {container,image,volume,network,service} {ls,inspect}; docker compose {ps,logs,config}; docker system df
  # Infrastructure and clouds
  - terraform {plan,show,validate,output,version,providers,graph}; terraform state {list,show}; terraform workspace {list,show}
  - pulumi preview
  - aws {$aws,*} {describe-*,list-*,get-*,head-*,filter-*,ls,scan,query,tail,wait}
  - gcloud {$gcloud,*} ** {list,describe,read,ls,cat}; az {$az,*} ** {list,show}; gsutil {ls,cat,du,stat}; bq {ls,show,head}
  # Packages, tests and linters
  - >-
    {pip,npm,yarn,pnpm,apt,apt-cache,yum,dnf,apk,brew,conda,poetry,gem,cargo} {list,ls,show,info,view,search,freeze,check,outdated,
    policy,tree}
  - uv pip {list,show,freeze}; dpkg -l|-s|-L; go {version,env,list,vet,doc}; ruff check; mypy; pylint; flake8; shellcheck
  - redis-cli {get,mget,keys,scan,info,ping,ttl,type,exists,dbsize,hget,hgetall,lrange,llen,smembers}; pg_isready

write:
  # Files and text
  - >-
    {rm,rmdir,unlink,cp,mv,mkdir,touch,ln,install,chmod,chown,chgrp,chattr,setfacl,truncate,dd,split,patch,rename,tar,zip,unzip,
    gzip,gunzip,bzip2,xz,7z,rsync,scp,sftp,ftp,vi,vim,nano,ed,dos2unix,convert,ffmpeg,pandoc,libreoffice,tesseract,apply_patch}
  - rm -r|-R|--recursive; chmod -R|--recursive; chown -R|--recursive; rsync --delete|--delete-*; find -delete; find -fprint*|-fls
  - tee *; sed -i|--in-place; yq -i|--inplace; awk -i; sort -o|--output; uniq * *; xxd * *; fd -x|-X|--exec|--exec-batch
  # The system and the network
  - >-
    {kill,pkill,killall,systemctl,service,umount,sysctl,modprobe,crontab,at,useradd,usermod,adduser,groupadd,passwd,chpasswd,su,iptables,
    ufw,nft,ssh,ssh-keygen,openssl,gpg,nc,telnet,socat,nmap,wget,mail,sendmail,tmux,screen,logger,sync,fdisk,parted,http}
  - systemctl {start,restart,reload,enable,stop,disable,mask,daemon-reload}; service * {start,restart,reload,stop}
  - mount *; date -s|--set; hostname *; ifconfig * *; ip * {add,set,del,delete,flush,replace}; dmesg -C|-c|--clear
  - curl -o|-O|--output|--remote-name
  # Interpreters, builds and tests, which run arbitrary code
  - >-
    {bash,python,node,deno,bun,ruby,perl,php,java,Rscript,lua,pwsh,make,cmake,ninja,bazel,gcc,g++,clang,javac,rustc,tsc,mvn,gradle,dotnet,
    go,cargo,pytest,unittest,tox,jest,vitest,rspec,ruff,black,isort,prettier,eslint,pre-commit,venv,virtualenv,jupyter,uvicorn,flask,
    http.server,py_compile,ansible,ansible-playbook,alembic,prisma,flyway}
  - "{go,cargo,dotnet,mvn,gradle,npm,yarn,pnpm} {build,test,run}; ruff format; ruff check --fix; alembic {upgrade,downgrade}"
  # Version control
  - >-
    git; git {add,commit,push,pull,clone,init,checkout,switch,restore,reset,revert,merge,rebase,cherry-pick,stash,apply,am,rm,mv,config,
    clean,gc,submodule,worktree,bisect}
  - git branch *; git branch -d|--delete; git branch -m|-M; git tag *; git remote {add,remove,rm,rename,set-url}; git reflog delete
  - "{gh,glab}; {gh,glab} {pr,mr,issue,repo,release} {create,edit,comment,merge,close,review,clone,checkout}"
  - gh api -X|--method|-f|-F|--field|--raw-field|--input
  # Containers and clusters
  - >-
    kubectl; kubectl {apply,create,edit,patch,replace,scale,set,label,annotate,rollout,cordon,uncordon,taint,expose,run,exec,debug,cp,
    port-forward,config}
  - kubectl rollout {restart,undo}; kubectl delete {pod|pods|po|pod/*|pods/*,job|jobs|job/*}
  - helm; helm {install,upgrade,rollback,repo}
  - docker; docker {run,exec,build,pull,push,tag,start,stop,restart,kill,rm,rmi,cp,login}; docker {container,image,network} rm
  - docker compose; docker compose {up,down,build,restart,stop,pull,run,exec}; docker {image,builder} prune
  # Infrastructure and clouds
  - terraform; terraform {init,apply,fmt,import,taint,refresh}; pulumi; pulumi up; cdk; cdk deploy; eksctl; flux; argocd; vault; doctl
  - aws; aws {$aws}; aws {$aws,*} {create-*,put-*,update-*,modify-*,start-*,stop-*,run-*,attach-*,invoke,cp,mv,sync,mb}
  - aws sqs delete-message* --receipt-handle|--entries
  - gcloud; gcloud {$gcloud,*} ** {create,update,deploy,start,stop,ssh}; az; az {$az,*} ** {create,update,start,stop}
  - gsutil; gsutil {cp,mv,rsync}; bq; bq {query,load,mk}
  # Packages
  - "{$packagers}; {$packagers} {install|i|add|ci,uninstall|remove|del,update,upgrade,sync,publish}; dpkg; rpm; npx; uvx; pipx"
  - uv pip {install,uninstall}
  # Databases
  - "{psql,mysql,sqlite3,duckdb,sqlcmd,clickhouse-client,cqlsh,mongosh,redis-cli,pg_dump,mysqldump,pg_restore,createdb,mysqladmin}"
  - redis-cli {set,hset,del,expire}; etcdctl; kafka-topics

destructive:
  - >-
    {mkfs,mke2fs,mkswap,wipefs,blkdiscard,shred,lvremove,vgremove,pvremove,shutdown,reboot,halt,poweroff,userdel,deluser,groupdel,dropdb,
    dropuser}
  - "{zfs,zpool} destroy; sgdisk -Z|--zap-all; parted ** {rm,mklabel}; cryptsetup {erase,luksFormat}; init {0,6}"
  - systemctl {poweroff,reboot,halt}; crontab -r; iptables -F|--flush; ufw {disable,reset}; nft flush; journalctl --vacuum-*; kill 1
  - git push --force|-f; git push --delete|-d; git push --mirror; git push * +*; git push * :*; git reset --hard; git clean -f|--force
  - git branch -D; git branch * -D; git stash {drop,clear}; git reflog expire; git {filter-branch,filter-repo}
  - "{gh,glab} {repo,release,issue,secret} delete"
  - kubectl {delete,drain}; kubectl delete --all|-A; kubectl delete * --all|-A|--all-namespaces
  - >-
    kubectl delete {namespace|namespaces|ns|namespace/*|ns/*,deployment|deployments|deploy|deployment/*,statefulset|statefulsets|sts,
    pvc|persistentvolumeclaim,pv|persistentvolume,node|nodes,crd|crds,secret|secrets,service|services|svc}
  - helm uninstall|delete|del|un; docker {system,volume,container} prune; docker volume rm; docker compose down -v|--volumes
  - terraform destroy; terraform apply -destroy; terraform state rm; terraform workspace delete; {pulumi,cdk} destroy
  - "{eksctl,flux,kind,minikube} delete; argocd app delete; kubeadm reset; doctl ** delete; vault ** {delete,destroy}"
  - aws {$aws,*} {delete-*,terminate-*,deregister-*,purge-*,batch-delete-*,schedule-key-deletion,rm,rb}
  - aws s3 sync --delete; aws s3 rm --recursive
  - gcloud {$gcloud,*} ** {delete,rm,destroy}; az {$az,*} ** {delete,delete-batch,purge}; gsutil {rm,rb}; bq rm; gsutil rsync -d
  - redis-cli {flushall,flushdb,shutdown}; mysqladmin drop; pg_restore --clean|-c; etcdctl del; kafka-topics --delete
  - flyway clean; prisma migrate reset; npm unpublish

# Lists that patterns refer to as $name.
variables:
  aws: s3,s3api,ec2,rds,iam,lambda,eks,ecs,ecr,dynamodb,cloudformation,logs,cloudwatch,sqs,sns,kms,route53,secretsmanager,ssm,sts
  gcloud: compute,container,sql,storage,run,functions,iam,projects,pubsub,logging,secrets
  az: group,vm,aks,storage,sql,keyvault,network,webapp,acr
  packagers: pip,uv,poetry,conda,npm,yarn,pnpm,apt,apt-get,yum,dnf,apk,brew,gem,bundle,composer,cargo

# Other names of a program, as glob patterns.
aliases:
  python: python2* python3* pypy* ipython
  pip: pip2* pip3*
  bash: sh zsh dash ash ksh fish
  kubectl: k oc
  docker: podman nerdctl
  docker compose: docker-compose
  terraform: tofu terragrunt
  mkfs: mkfs.*
  mysql: mariadb
  mongosh: mongo
  sudo: doas
  conda: mamba micromamba
  gradle: gradlew
  mvn: mvnw
  pytest: py.test
  nc: netcat ncat
  kafka-topics: kafka-topics.sh

# Options that consume the next word. Those not listed may or may not.
value_options:
  sudo: -u -g -h -p -C -D -R -T -U --user --group --chdir
  env: -u -C --unset --chdir
  xargs: -I -n -P -d -L -s -E -a --max-args --max-procs --delimiter
  timeout: -s -k --signal --kill-after
  nice: -n
  ionice: -c -n
  time: -o -f
  watch: -n --interval
  flock: -w -E
  nsenter: -t --target
  strace: -e -o -s
  sshpass: -p -f
  ssh: -i -p -l -o -F -J -L -R -D -E -b -c -m -S -W
  kubectl: -n --namespace --context --kubeconfig -c --container -l --selector -o --output -f --filename
  docker: >-
    -e --env -u --user -w --workdir -v --volume -p --publish --name --network --entrypoint --env-file --mount --platform -H --context
    --file --project-name
  git: -C -c -m --message
  uv: --with --python --extra --group --project
  conda: -n --name
  truncate: -s --size
  rsync: -e --exclude
  bash: -o -O
  python: -W -X

# Commands that run the command in their arguments, with the number of operands before it.
wrappers:
  sudo: 0
  env: 0
  xargs: 0
  nohup: 0
  setsid: 0
  time: 0
  nice: 0
  ionice: 0
  stdbuf: 0
  strace: 0
  exec: 0
  command: 0
  builtin: 0
  busybox: 0
  nsenter: 0
  sshpass: 0
  npx: 0
  uvx: 0
  uv run: 0
  poetry run: 0
  conda run: 0
  bundle exec: 0
  timeout: 1
  flock: 1
  chroot: 1
  kubectl exec: 1
  kubectl run: 1
  kubectl debug: 1
  docker exec: 1
  docker run: 1
  docker compose exec: 1
  docker compose run: 1
# The same, where the arguments are joined and parsed as a shell script.
script_wrappers: {eval: 0, watch: 0, ssh: 1}

# Clients that take SQL from these options, from an operand (if `operand` is listed) or from stdin.
sql_clients:
  psql: -c --command
  mysql: -e --execute
  sqlcmd: -Q -q
  clickhouse-client: -q --query
  cqlsh: -e --execute
  sqlite3: operand -cmd
  duckdb: operand -c -s
  bq query: operand

# Actions that depend on the paths they change. `removes` is destructive outside the workspace, and `modifies` is not.
path_actions:
  removes: rm; rm -r; unlink; shred; truncate; chmod -R; chown -R; find -delete; rsync --delete
  modifies: mv; cp; ln; install; tee *; sed -i; dd; chmod; chown; redirect to file

# Programs that do nothing under --dry-run.
dry_run_programs: kubectl helm git rsync aws npm pip apt apt-get
